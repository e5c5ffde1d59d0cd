"""A server of the Debug Adapter Protocol. docs/editors.md says how to set editors up for it.

`wire` carries the messages. A request such as `stackTrace` is answered by the method `on_stack_trace`: in
`views` for those that look at a stopped dispatch, and in `requests` for the rest.
"""

from wavetank.debugger.adapter.requests import serve

__all__ = ["serve"]
