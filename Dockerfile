# One image for the Ray head, its workers and the CronJob.
FROM python:3.11-slim

# As rayVersion in k8s/raycluster.yaml.
ARG RAY_VERSION=2.61.0

COPY pyproject.toml README.md LICENSE /src/
COPY raypipe /src/raypipe
# From the source: the package of this name on PyPI is another project.
RUN pip install --no-cache-dir /src "ray==${RAY_VERSION}" \
    && useradd --uid 1000 --create-home ray

ENV RAY_USAGE_STATS_ENABLED=0 PYTHONUNBUFFERED=1
USER 1000
WORKDIR /home/ray
CMD ["raypipe", "--help"]
