"""`make chaos`: a seeded run of faults under churn, judged from the history in etcd."""
