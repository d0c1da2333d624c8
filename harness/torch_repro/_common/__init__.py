"""What every other package uses: errors, files, threads, progress, text and versions."""
