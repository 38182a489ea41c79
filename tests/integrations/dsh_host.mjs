// Loads the plugin into DSH's own tool registry, and runs one call for each line of standard input.

import { createInterface } from 'node:readline'

import { Context } from '@deepseek-ai/cordis'
import SystemPrompt from '@deepseek-ai/dsh-system-prompt'
import ToolRuntime from '@deepseek-ai/dsh-tools'

import * as plugin from './lib/index.js'

const ctx = new Context()
await ctx.plugin(SystemPrompt)
await ctx.plugin(ToolRuntime)
await ctx.plugin(plugin, JSON.parse(process.argv[2]))
console.log(JSON.stringify(ctx.tools.schemas()))

let calls = 0
for await (const line of createInterface(process.stdin)) {
  const call = { ...JSON.parse(line), callId: `call-${++calls}`, signal: new AbortController().signal }
  console.log(JSON.stringify(await ctx.tools.execute(call)))
}
