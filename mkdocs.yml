site_name: cellnorm
strict: true
theme: readthedocs
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/hooks.py]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            force_inspection: true
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - Overview: index.md
  - getting-started.md
  - choosing.md
  - Methods:
      - methods/shifted_log.md
      - methods/scran.md
      - methods/pearson_residuals.md
      - methods/sctransform.md
      - methods/psinorm.md
      - methods/clts.md
      - methods/scnorm.md
      - methods/linnorm.md
      - methods/basics.md
  - deconvolution.md
  - files.md
  - large-data.md
  - other-tools.md
  - api.md
  - commands.md
  - benchmarks.md
  - contributing.md
