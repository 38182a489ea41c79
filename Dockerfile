# docker build -t taskyard .                      the gateway, the scheduler and the command line
# docker build -t taskyard-node --target node .   the same, with git and the agent CLIs

# Debian or Ubuntu with Python 3.11 or newer.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
# An image with Node.js and npm under /usr/local, whose programs also run on BASE.
ARG NODEJS_BASE=docker.io/library/node:22-bookworm-slim


FROM ${BASE} AS dependencies
RUN python3 -m venv /opt/build && python3 -m venv --without-pip /opt/taskyard
WORKDIR /src
COPY pyproject.toml constraints.txt ./
# Apart from the source, so that a change to the code reuses this layer.
RUN python3 -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
extras = project['optional-dependencies']; del extras['all'], extras['bench'], extras['dev']; \
print(*sum(extras.values(), project['dependencies']), sep='\n')" > requirements.txt \
    && /opt/build/bin/pip --python /opt/taskyard install -q --no-cache-dir -c constraints.txt -r requirements.txt


FROM dependencies AS application
COPY . .
RUN /opt/build/bin/pip --python /opt/taskyard install -q --no-cache-dir --no-deps --root /application .


FROM ${NODEJS_BASE} AS agents
ARG AGENTS="@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.4 opencode-ai@1.19.5"
RUN mkdir /opt/agents \
    && if [ -n "$AGENTS" ]; then npm install --global --prefix /opt/agents --no-audit --no-fund $AGENTS; fi \
    && rm -rf /root/.npm


FROM ${BASE} AS runtime
# Process 1 ignores SIGTERM until it has a handler, so without tini a pod that is stopped early would live on.
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends tini && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10000 taskyard \
    && useradd --uid 10001 --gid 10000 --no-log-init --create-home taskyard
COPY --from=dependencies /opt/taskyard /opt/taskyard
ENV PATH=/opt/taskyard/bin:$PATH LANG=C.UTF-8
ENTRYPOINT ["tini", "--", "taskyard"]


FROM runtime AS node
ARG PACKAGES=""
RUN apt-get update -qq \
    && apt-get install -y -qq --no-install-recommends \
        bubblewrap ca-certificates curl git git-lfs make openssh-client procps ripgrep $PACKAGES \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10002 --gid 10000 --no-log-init --no-create-home --home-dir /tmp runner \
    && ln -s /opt/taskyard/bin/taskyard /usr/local/bin/ \
    && ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx
COPY --from=agents /usr/local/bin/node /usr/local/bin/node
COPY --from=agents /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
COPY --from=agents /opt/agents /opt/agents
COPY --from=application /application /
# Tasks inherit this, and their `python3` should not be Taskyard's own.
ENV PATH=/opt/agents/bin:/usr/local/bin:/usr/bin:/bin
USER 10001:10000
CMD ["node"]


FROM runtime AS taskyard
COPY --from=application /application /
USER 10001:10000
CMD ["--help"]
