from hyperloom.cli import main

main()
