- id: gbnc-fmt
  name: gbnc fmt
  description: Lay out .gbn files in the canonical way.
  entry: gbnc fmt
  language: python
  files: \.gbn$
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"

# These two look at the whole repository: an edit to one file can break another that imports it.
- id: gbnc-check
  name: gbnc check
  description: Report every mistake in the repository's models.
  entry: gbnc check
  args: ["."]
  language: python
  files: \.(gbn|csv|tsv)$
  pass_filenames: false
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"

- id: gbnc-diff
  name: gbnc diff
  description: Stop a commit that moves a model past its limits.
  entry: gbnc diff --pre-commit
  language: python
  always_run: true # a commit that only deletes a model names no files
  pass_filenames: false
  # Not at a merge, which brings in others' changes.
  stages: [pre-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"
