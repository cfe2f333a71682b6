vim.filetype.add({ extension = { gbn = "gbn" } })
