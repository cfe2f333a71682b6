name: gbnc gate
description: Stop a pull request that moves a Bayesian network too far.

inputs:
  against:
    description: The revision to compare with. Without it, one that suits the event, such as the pull request's base.
    default: ""
  max-kl:
    description: The most KL(old ‖ new) allowed, in nats. Without it only the models' own limits apply.
    default: ""
  paths:
    description: Models or folders to gate, one to a line. The whole repository if empty.
    default: ""
  strict:
    description: Set to true to ignore accept lines, and to hold a change to the assertions that it drops.
    default: "false"
  working-directory:
    description: The checkout to gate, if the workspace has several. Paths are relative to it.
    default: ""

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    # Building compiles the kernels, which takes about half a minute, so the wheel is kept.
    - name: Name the wheel
      id: wheel
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      # By content, since a branch or a tag may move.
      run: |
        cd -- "$GITHUB_ACTION_PATH"
        "$PYTHON" -I - >> "$GITHUB_OUTPUT" << 'END'
        import hashlib, pathlib, sys
        here, digest = pathlib.Path(), hashlib.sha256()
        sources = [*here.glob("gbndsl/**/*"), *here.glob("grammar/*")]
        for path in sorted([*sources, here / "pyproject.toml", here / "setup.py"]):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(path.as_posix().encode() + hashlib.sha256(path.read_bytes()).digest())
        print(f"version={sys.implementation.cache_tag}-{digest.hexdigest()}")
        END
    - id: restore
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/gbnc-wheel
        key: gbnc-${{ runner.os }}-${{ runner.arch }}-${{ steps.wheel.outputs.version }}
    - name: Install gbnc
      id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        RESTORED: ${{ steps.restore.outputs.cache-hit }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/gbnc"
        if [ "$RUNNER_OS" = Windows ]; then programs=Scripts; else programs=bin; fi
        echo "gbnc=$RUNNER_TEMP/gbnc/$programs/gbnc" >> "$GITHUB_OUTPUT"
        python=$RUNNER_TEMP/gbnc/$programs/python
        wheels=$RUNNER_TEMP/gbnc-wheel
        if [ "$RESTORED" != true ]; then
          rm -rf -- "$wheels"
          "$python" -m pip wheel --quiet --no-deps --wheel-dir "$wheels" "$GITHUB_ACTION_PATH"
        fi
        "$python" -m pip install --quiet "$wheels"/*.whl
    # Saved at once: actions/cache itself saves only after a job that passes.
    - if: steps.restore.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/gbnc-wheel
        key: ${{ steps.restore.outputs.cache-primary-key }}
    - name: Gate
      shell: bash
      # Inputs travel as variables, so that a branch's name is never read as a command.
      env:
        GBNC: ${{ steps.install.outputs.gbnc }}
        AGAINST: ${{ inputs.against }}
        MAX_KL: ${{ inputs.max-kl }}
        PATHS: ${{ inputs.paths }}
        STRICT: ${{ inputs.strict }}
        CHECKOUT: ${{ inputs.working-directory }}
        REQUEST_BASE: ${{ github.event.pull_request.base.ref }}
        REQUEST_HEAD: ${{ github.event.pull_request.head.sha }}
        QUEUE_BASE: ${{ github.event.merge_group.base_sha }}
        BEFORE: ${{ github.event.before }}
        DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
      run: |
        stop() {
          echo "::error title=gbnc::$1"
          exit 2
        }
        is_merged() { git merge-base --is-ancestor "$1" HEAD 2> /dev/null; }
        require_history() {
          if [ "$(git rev-parse --is-shallow-repository)" = true ]; then
            stop "The clone is shallow. Give actions/checkout fetch-depth: 0."
          fi
        }

        if [ -z "$CHECKOUT" ] && [ ! -e .git ]; then
          CHECKOUT=$(find . -type d -exec test -e '{}/.git' ';' -prune -print)
          if [ ! -d "$CHECKOUT" ]; then
            stop "The workspace has no checkout, or several. Name one in working-directory."
          fi
        fi
        cd -- "${CHECKOUT:-.}" || stop "The working-directory does not exist."

        nothing=$(git hash-object -t tree --stdin < /dev/null) # against this, every model is new
        branch=""
        if [ "$GITHUB_REF_TYPE" = branch ] && [ "$GITHUB_EVENT_NAME" != schedule ] &&
          [ "$GITHUB_REF_NAME" != "$DEFAULT_BRANCH" ]; then
          branch=other
        elif [ "$GITHUB_REF_TYPE" = branch ] && [ "$GITHUB_EVENT_NAME" = push ]; then
          branch=default
        fi

        if [ -n "$AGAINST" ]; then
          base=$AGAINST
        elif [ -n "$REQUEST_BASE" ]; then
          if ! is_merged "$REQUEST_HEAD"; then
            require_history
            stop "The pull request's commits are not checked out, so there is nothing to gate."
          fi
          base=origin/$REQUEST_BASE
          if git merge-base --is-ancestor "$REQUEST_HEAD" "$base" 2> /dev/null; then
            stop "The base in this clone already has the pull request. Name another in against."
          fi
        elif [ -n "$QUEUE_BASE" ]; then
          base=$QUEUE_BASE
        elif [ -n "$branch" ] && is_merged "$BEFORE"; then
          base=$BEFORE
        elif [ "$branch" = other ]; then # new, rewritten, or run by hand
          base=origin/$DEFAULT_BRANCH
        elif [ "$branch" = default ] && [[ $BEFORE =~ ^0+$ ]]; then
          base=$nothing
        elif [ "$branch" = default ]; then
          require_history
          git cat-file -e "$BEFORE^{commit}" 2> /dev/null || git fetch --quiet origin "$BEFORE" ||
            stop "The commit that this push replaced cannot be fetched. Name another in against."
          # A merge base would miss what the push took away, so HEAD visits the replaced commit.
          pushed=$(git rev-parse HEAD)
          trap 'git reset --quiet --soft "$pushed"' EXIT
          git reset --quiet --soft "$BEFORE"
          base=$BEFORE
        else # a tag, a schedule, or the default branch run by hand
          require_history
          base=$(git describe --tags --abbrev=0 HEAD^ 2> /dev/null ||
            git rev-parse --quiet --verify HEAD^ || echo "$nothing")
        fi

        arguments=("--against=$base")
        if [ -n "$MAX_KL" ]; then arguments+=("--max-kl=$MAX_KL"); fi
        if [ "$STRICT" = true ]; then arguments+=(--strict); fi
        arguments+=(--)
        while IFS= read -r path; do
          if [ -n "$path" ]; then arguments+=("$path"); fi
        done <<< "${PATHS//$'\r'/}"
        "$GBNC" diff --format markdown "${arguments[@]}" >> "$GITHUB_STEP_SUMMARY" 2> /dev/null || true
        "$GBNC" diff --format github "${arguments[@]}"
