"""Record the refund scenario under Langfuse, Semantic Kernel, LiteLLM and CrewAI, so that tests need none of them.

    python -m tests.frameworks.python_producers.record NAME PYTHON

PYTHON has `requirements/NAME.txt` installed. Each variant becomes one run, with the variant as its `variant` label.
"""

import gzip
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.frameworks.python_producers import model
from tests.support.spans import to_json

HERE = Path(__file__).parent
# A variant is a list of options, which reach the program as arguments.
VARIANTS = {
    "langfuse": "openai openai+hidden openai+masked openai+untyped openai+openinference responses responses+untyped"
    " by-hand by-hand+hidden by-hand+openinference langchain langchain+masked langchain+openinference",
    "semantic_kernel": "agent agent+logs agent+hidden stream+logs prompt prompt+logs prompt+hidden",
    "litellm": "spans spans+async spans+hidden spans+semconv v2+async v2+async+hidden on-parent on-parent+hidden",
    "crewai": "openinference openinference+alone openinference+hidden openinference+listener"
    " openllmetry openllmetry+hidden openlit openlit+hidden",
    "crewai-react": "openinference openllmetry",
}
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_SEMANTIC_KERNEL = "SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS"
_SETTINGS = {
    "hidden": {
        "LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED": "false",
        f"{_SEMANTIC_KERNEL}_SENSITIVE": "false",
        "OPENINFERENCE_HIDE_INPUTS": "true",
        "OPENINFERENCE_HIDE_OUTPUTS": "true",
        "TRACELOOP_TRACE_CONTENT": "false",
    },
    "spans": {"USE_OTEL_LITELLM_REQUEST_SPAN": "true"},
    "semconv": {"OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental"},
    "v2": {"LITELLM_OTEL_V2": "true", _CAPTURE: "span_only"},
}
_LITELLM_DOWNLOADS = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
# A folder in a stack trace or in a source location.
_FOLDER = re.compile(r'(?<=["\'])/[^"\'\\]*/(?=[^"/\\]+\.py\b)')


def recording(name):
    return HERE.parent / "recordings" / f"refund-{name}.otlp.jsonl.gz"


def environment(variant, endpoint, home):
    """Everything goes to `endpoint`, and each library's own telemetry and downloads are off."""
    settings = {
        "PATH": os.environ["PATH"],
        "HOME": home,
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_RESOURCE_ATTRIBUTES": f"service.name=support,eval.label.variant={variant}",
        "OPENAI_BASE_URL": f"{endpoint}/v1",
        "LANGFUSE_BASE_URL": endpoint,
        **dict.fromkeys(["OPENAI_API_KEY", "LANGFUSE_PUBLIC_KEY", "LANGFUSE_SECRET_KEY"], "unused"),
        "LANGFUSE_RELEASE": "v1",
        "LANGFUSE_TRACING_ENVIRONMENT": "staging",
        _SEMANTIC_KERNEL: "true",
        f"{_SEMANTIC_KERNEL}_SENSITIVE": "true",
        "DO_NOT_TRACK": "1",
        **dict.fromkeys(["CREWAI_DISABLE_TELEMETRY", "CREWAI_DISABLE_VERSION_CHECK", "CREWAI_TESTING"], "true"),
        **dict.fromkeys(["CREWAI_TRACING_ENABLED", "TRACELOOP_TELEMETRY", "ANONYMIZED_TELEMETRY"], "false"),
        "AZURE_TELEMETRY_DISABLED": "true",
        **{f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_DOWNLOADS.split()},
    }
    for option in variant.split("+"):
        settings |= _SETTINGS.get(option, {})
    return settings | ({_CAPTURE: "no_content"} if variant == "v2+async+hidden" else {})


def record(name, python, variant):
    received, turns = [], itertools.count()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            body = gzip.decompress(body) if self.headers["content-encoding"] == "gzip" else body
            kind, text = "application/x-protobuf", ""
            if self.path.endswith(("/completions", "/responses")):
                kind, text = model.reply(self.path, json.loads(body), next(turns))
            elif self.path.endswith(("/traces", "/logs")):
                message = ExportTraceServiceRequest if self.path.endswith("/traces") else ExportLogsServiceRequest
                received.append(message.FromString(body))
            self.send_response(200)
            self.send_header("content-type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [python, HERE / f"with_{name.partition('-')[0]}.py", *variant.split("+")]
        settings = environment(variant, f"http://127.0.0.1:{server.server_port}", folder)
        subprocess.run(command, env=settings, cwd=folder, stdin=subprocess.DEVNULL, check=True, timeout=300)
        server.shutdown()
    return "".join(_FOLDER.sub("", json.dumps(to_json(each), separators=(",", ":"))) + "\n" for each in received)


if __name__ == "__main__":
    name, python = sys.argv[1], Path(sys.argv[2]).absolute()
    text = "".join(record(name, python, variant) for variant in VARIANTS[name].split())
    recording(name).write_bytes(gzip.compress(text.encode(), mtime=0))
