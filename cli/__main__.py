from wardwatch.cli.main import main

main()
