from pgseries.cli import main

main()
