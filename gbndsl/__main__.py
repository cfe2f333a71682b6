from gbndsl.cli import main

main()
