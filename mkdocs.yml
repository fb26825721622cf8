site_name: mbrl-control
site_description: Model-based control with learned dynamics
theme:
  name: readthedocs
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: /benchmarks/*.md  # the sections that benchmarks.md includes

nav:
  - index.md
  - tutorial.md
  - choosing.md
  - Methods: [pilco.md, mpc.md, q-learning.md, adjustment.md, servoing.md, imitation.md, play.md, adversaries.md]
  - Kinds of robot: [contacts.md, arms.md, bodies.md]
  - On a robot: [real-robots.md, safety.md, logs.md, models.md, export.md]
  - Going further: [studies.md, extending.md, architecture.md]
  - Reference: [benchmarks.md, file-format.md, api.md]

markdown_extensions:
  - pymdownx.snippets:
      check_paths: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            members_order: source
            filters: ["!^_", "!^(state|restore)$"]
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
