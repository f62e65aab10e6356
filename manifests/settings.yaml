# The operator's settings. `hami-operator run --help` lists them all.
# HAMi's device-config.yaml can be pasted here as it is.
log_level: info
