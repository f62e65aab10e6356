# k3s adds NVIDIA's runtime when it finds the toolkit, but does not make it the default.
runtimeClass: nvidia
