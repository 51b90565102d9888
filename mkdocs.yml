site_name: shapetape
site_description: Tensors whose shapes and tapes are checked before they run, compiled to native code.

exclude_docs: "*.py"

nav:
  - index.md
  - tutorial.md
  - shapes.md
  - tapes.md
  - operations.md
  - linear-algebra.md
  - distributions.md
  - models.md
  - compiling.md
  - loops.md
  - files.md
  - export.md
  - devices.md
  - distributed.md
  - machines.md
  - notebooks.md
  - ci.md
  - dry-run.md
  - from-pytorch.md
  - benchmarks.md
  - reference.md
  - architecture.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # The exports load lazily and the methods live in mixins, so the reference reads live objects.
            force_inspection: true
            extensions: [docs/fence_examples.py]
            filters: ["!^_"]
            show_root_heading: true
            show_source: false
            show_bases: false
