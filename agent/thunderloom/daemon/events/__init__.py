"""The activity feed: recording changes of status, and merging the Macs' journals."""
