"""What HIP keeps between calls: for a process (`runtime`), a device (`context`) and a thread (`thread`).

Work for a stream is an `Operation`. `ordering.enqueue` either starts it, which submits it to the device's
scheduler, or adds it to the graph that the stream is being captured into.
"""
