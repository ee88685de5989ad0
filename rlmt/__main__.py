from rlmt.cli.main import main

main()
