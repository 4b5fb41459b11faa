from unsupervised_flows.cli import main

main()
