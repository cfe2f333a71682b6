from gbndsl.app.cli import main

main()
