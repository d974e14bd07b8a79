"""An OpenAI endpoint on one `Chat`, which `nobody-sampler serve` runs. It needs the extra `serve`.

`bodies` checks a request, `answers` turns the chat's replies into OpenAI's shapes, and `app` is the HTTP
side: the guards, the queue, and the one thread that runs the model.
"""
