# Lets `ray job submit` run raypipe on nodes that have only Ray and Python 3.11 or later.
# Do not add credentials as env_vars: the Jobs API shows them to anyone who can reach it.

working_dir: . # the repository, without what .gitignore names; Ray puts it on each node's import path

# The dependencies in pyproject.toml, but for Ray. Delete this list if the nodes have them already.
pip:
  - awkward>=2.8
  - backports-zstd>=1.0; python_version < '3.14'
  - cloudpickle>=3.0
  - datasets>=4.0
  - duckdb<3,>=2.0
  - filelock>=3.13
  - fsspec>=2025.3
  - gigatoken<0.11,>=0.10
  - huggingface-hub>=1.0
  - jinja2>=3.1.6
  - msgspec>=0.19
  - numba>=0.61
  - numpy>=2.0
  - protobuf>=5
  - psutil>=6
  - pyarrow>=21
  - pydantic>=2.11
  - pyyaml>=6
  - s3fs>=2025.3
  - sentencepiece>=0.2.3
  - tenacity>=8.2
  - tokenizers<0.24,>=0.23
  - tokie<0.2,>=0.1.4
  - tqdm>=4.66
  - xxhash>=3.4
