from spangate.cli.main import main

main()
