- id: detlint
  name: detlint
  description: Find unseeded draws, host syncs and wasteful transfers in PyTorch code.
  entry: detlint check --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true # it uses all cores itself

- id: detlint-fix
  name: detlint (fix)
  description: The same, after applying the fixes that change no value.
  entry: detlint check --force-exclude --fix
  language: python
  types_or: [python, jupyter]
  require_serial: true
