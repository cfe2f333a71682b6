"""Questions to engine calls, and their answers as result records."""
