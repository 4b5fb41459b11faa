site_name: unsupervised
use_directory_urls: false  # so that site/ opens from disk too

nav:
  - Overview: index.md
  - tutorial.md
  - Guides:
      - guides/inputs.md
      - guides/sources.md
      - guides/findings.md
      - guides/explore.md
      - guides/exporting.md
      - guides/assigning.md
      - guides/nightly.md
      - guides/cluster.md
      - guides/gpu.md
      - guides/labelling.md
      - guides/models.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/tables.md
      - reference/limits.md
      - reference/methods.md
  - Internals:
      - design.md
      - extending.md
      - format.md
      - performance.md
      - contributing.md

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from a CDN. Pygments highlights at build time instead.
extra_css: [style.css]

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: !relative $config_dir
      check_paths: true
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            separate_signature: true
            line_length: 100
            merge_init_into_class: true
            inherited_members: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false}
