from lumenbridge.cli import main

main()
