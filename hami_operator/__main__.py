from hami_operator.cli.main import main

main(prog_name="hami-operator")
