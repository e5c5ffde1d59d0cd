"""The exit statuses that all commands share."""

SUCCESS = 0
FOUND_ERRORS = 1
COULD_NOT = 2  # the job could not be done
# As shells report a process that SIGINT or SIGPIPE has ended.
INTERRUPTED = 130
PIPE_CLOSED = 141
