from cellnorm.cli import main

main()
