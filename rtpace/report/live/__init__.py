"""Following a run or a deployment as it goes on."""
