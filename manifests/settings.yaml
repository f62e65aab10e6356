# The operator's settings. `hami-operator run --help` lists them all.
# HAMi's device-config.yaml can be pasted here as it is.
# This file is for `kubectl apply -k`. Helm takes the value operator.settings.
log_level: info
