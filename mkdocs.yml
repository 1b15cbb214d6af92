site_name: raypipe
site_description: Prepare text for training language models, from raw files to batches
site_dir: build/site
use_directory_urls: false # so that the built site also opens from a disk

theme:
  name: material
  font: false # the pages load nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - install.md
      - tutorial.md
      - concepts.md
  - Build a dataset:
      - building.md
      - configuration.md
      - inputs.md
      - python-inputs.md
      - tokenizers.md
      - conversations.md
      - packing.md
      - presets.md
      - reruns.md
  - Clean the text:
      - curation.md
      - steps.md
      - gopher.md
      - dedup.md
      - decontamination.md
      - removals.md
  - Train on it:
      - reading.md
      - loader.md
      - blocks.md
      - batches.md
      - streams.md
      - lengths.md
      - long-runs.md
      - trainers.md
      - pretraining.md
      - modernbert.md
      - cepe.md
  - Run it in production:
      - operations.md
      - storage.md
      - clusters.md
      - kubernetes.md
      - scale.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/config.md
      - reference/loader-settings.md
      - format.md
      - benchmarks.md
      - development.md
