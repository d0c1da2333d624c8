name: Install torch-repro
description: Put the checkout's torch-repro on PATH.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - run: python -m pip install --quiet .
      shell: bash
