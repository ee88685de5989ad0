"""What every layer uses: errors, atomic files, languages, hardware and progress."""
