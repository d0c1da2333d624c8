name: torch-repro
description: Find what a newer torch does to your code, or which releases your library supports.

inputs:
  check:
    description: upgrade or support.
    default: upgrade
  project:
    description: The project's folder.
    default: .
  command:
    description: What to run in the project, such as pytest. Without it, upgrade only reads the code.
  script:
    description: A script for upgrade to run, in place of the project and its command.
  from:
    description: The release that you have, or the oldest that support tries.
  to:
    description: The release that you want, or the newest that support tries.
  flags:
    description: Further flags, such as --extra test --network.
  tool-python:
    description: The Python that torch-repro itself runs on. It cannot read newer syntax.
    default: "3.13"

runs:
  using: composite
  steps:
    # The job's own Python stays first on PATH, since it may have the project's torch.
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.tool-python }}
        update-environment: false
    - name: Install torch-repro
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/torch-repro"
        "$RUNNER_TEMP/torch-repro/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH"
    # Inputs reach the shell only as variables, and are split into words without being evaluated.
    - name: Run torch-repro
      shell: bash
      env:
        CHECK: ${{ inputs.check }}
        PROJECT: ${{ inputs.project }}
        COMMAND: ${{ inputs.command }}
        SCRIPT: ${{ inputs.script }}
        FROM: ${{ inputs.from }}
        TO: ${{ inputs.to }}
        FLAGS: ${{ inputs.flags }}
      run: |
        "$RUNNER_TEMP/torch-repro/bin/python" -I "$GITHUB_ACTION_PATH/.github/actions/run.py"
