return {
  cmd = { "gbnc", "lsp" },
  filetypes = { "gbn" },
  root_markers = { ".git" },
}
