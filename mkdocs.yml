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
  - Start: [Overview: index.md, tutorial.md, choosing.md]
  - Learn on my rig: [real-robots.md, pilco.md, safety.md]
  - Learn on other kinds of plant: [bodies.md, contacts.md, q-learning.md, adversaries.md]
  - Model my logs: [logs.md, models.md]
  - Move a skill to another robot: [adjustment.md]
  - Control with limits: [mpc.md, arms.md]
  - Servo and teach by camera: [servoing.md, imitation.md, play.md]
  - Compare and tune: [studies.md, benchmarks.md]
  - Deploy: [export.md, file-format.md]
  - Build on it: [extending.md, architecture.md, api.md]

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
