- id: detlint
  name: detlint
  description: Find unseeded draws, host syncs and wasteful transfers in PyTorch code.
  entry: detlint check --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true # it uses all cores itself
  # Only what `check` imports. typer is pinned, since what it imports changes between releases.
  additional_dependencies: &check-alone
    - --no-deps
    - annotated-doc
    - colorama; platform_system == 'Windows'
    - libcst>=1.8.6,<2
    - pathspec>=0.12
    - shellingham
    - tomli>=2; python_version < '3.11'
    - typer==0.26.8
    - xxhash>=3.2

- id: detlint-fix
  name: detlint (fix)
  description: The same, after applying the fixes that change no value.
  entry: detlint check --force-exclude --fix
  language: python
  types_or: [python, jupyter]
  require_serial: true
  additional_dependencies: *check-alone
