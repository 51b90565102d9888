site_name: shapetape
site_description: Tensors whose shapes and tapes are checked before they run, compiled to native code.

# Pages link to each other's files, so the site can be read from a folder. Only its search needs a server.
use_directory_urls: false
exclude_docs: tools/
hooks: [docs/tools/hooks.py]
extra_css: [style.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Start:
      - tutorial.md
      - annotations.md
      - from-pytorch.md
      - from-numpy.md
      - other-libraries.md
  - Find bugs:
      - shapes.md
      - ci.md
      - dry-run.md
      - notebooks.md
  - Build and train:
      - tapes.md
      - operations.md
      - models.md
      - training.md
      - precision.md
      - linear-algebra.md
      - distributions.md
  - Make it fast:
      - compiling.md
      - loops.md
      - devices.md
      - distributed.md
  - Save and deploy:
      - files.md
      - export.md
  - The project:
      - benchmarks.md
      - machines.md
      - architecture.md
  # The hook fills these two.
  - Notebooks: []
  - API reference: []

theme:
  name: material
  font: false # The reader's own fonts, so that no page needs the network.
  icon:
    logo: material/cube-outline
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Switch to dark mode }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Switch to light mode }

plugins:
  - search:
      # A dot separates words too, so that `zeros` finds `st.zeros`.
      separator: '[\s\-,:()"`/.]+'

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
