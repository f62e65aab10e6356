from manifests.monitoring.source import files

for file, text in files().items():
    file.write_text(text)
