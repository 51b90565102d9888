# The whole project is checked, since an edit to one file can break the shapes in another.
- id: shapetape
  name: shapetape check
  description: Report errors of shape, tape and kind in scripts and notebooks.
  entry: shapetape check
  language: python
  additional_dependencies: ["mypy>=2.0,<3"]
  types_or: [python, jupyter]
  pass_filenames: false
  require_serial: true
