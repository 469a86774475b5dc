site_name: quadmix
nav:
  - Overview: index.md
  - Integration:
      - grids.md
      - likelihood.md
      - shared-effects.md
      - accuracy.md
  - Models:
      - fitting.md
      - formulas.md
      - nested.md
      - crossed.md
      - joint-models.md
      - prediction.md
      - distributed.md
      - coming-from-r.md
  - Reference:
      - api.md
      - file-format.md
      - limits.md
      - performance.md
      - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false  # Importing an engine that the processor lacks would end the build.
            docstring_style: numpy
            docstring_options: { warn_missing_types: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            merge_init_into_class: true
            heading_level: 3
