name: gbnc gate
description: Stop a pull request that moves a Bayesian network too far.

inputs:
  against:
    description: The revision to compare with. The pull request's base, or else the previous push.
    default: ""
  max-kl:
    description: The most KL(old ‖ new) allowed, in nats. Without it only the models' own limits apply.
    default: ""
  paths:
    description: Models or folders to gate, one to a line. The whole repository if empty.
    default: ""
  strict:
    description: Set to true to ignore accept lines.
    default: "false"

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install gbnc
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/gbnc"
        "$RUNNER_TEMP/gbnc/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Gate
      shell: bash
      # Inputs travel as variables, so that a branch's name is never read as a command.
      env:
        AGAINST: ${{ inputs.against || (github.base_ref && format('origin/{0}', github.base_ref)) || github.event.merge_group.base_sha || github.event.before }}
        MAX_KL: ${{ inputs.max-kl }}
        PATHS: ${{ inputs.paths }}
        STRICT: ${{ inputs.strict }}
      run: |
        arguments=("--against=$AGAINST")
        if [ -n "$MAX_KL" ]; then arguments+=("--max-kl=$MAX_KL"); fi
        if [ "$STRICT" = true ]; then arguments+=(--strict); fi
        arguments+=(--)
        while IFS= read -r path; do
          if [ -n "$path" ]; then arguments+=("$path"); fi
        done <<< "$PATHS"
        gbnc="$RUNNER_TEMP/gbnc/bin/gbnc"
        "$gbnc" diff --format markdown "${arguments[@]}" >> "$GITHUB_STEP_SUMMARY" 2> /dev/null || true
        "$gbnc" diff --format github "${arguments[@]}"
