from refmodel.cli import main

main()
