// Taskyard's REST API. Every failure is an Error with one line for the model to act on.

import { readFile } from 'node:fs/promises'
import { homedir } from 'node:os'

const ANSWER_SECONDS = 30

export class Client {
  constructor({ url, tokenFile, project } = {}) {
    this.url = (url || process.env.TASKYARD_HTTP_URL || 'http://127.0.0.1:7421').replace(/\/+$/, '')
    this.project = project || process.env.TASKYARD_PROJECT
    this.tokenFile = tokenFile?.replace(/^~(?=\/)/, homedir)
  }

  submit(spec, signal) {
    return this.#create('/api/tasks', spec, signal)
  }

  runPipeline(spec, signal) {
    return this.#create('/api/pipeline', spec, signal)
  }

  /** The task as it is, or as it is once it has finished or `wait` seconds have passed. */
  get(id, wait, signal) {
    if (!/^[0-9a-f-]+$/i.test(id)) throw new Error('That is not a task id: give one that a submission returned')
    return this.#request(`/api/tasks/${id}${wait ? '/wait' : ''}`, { wait, signal })
  }

  status(signal) {
    return this.#request('/api/status', { signal })
  }

  async nodes(signal) {
    const nodes = []
    let page = {}
    do {
      page = await this.#request('/api/nodes', { query: { page_token: page.next_page_token }, signal })
      nodes.push(...page.nodes)
    } while (page.next_page_token)
    return nodes
  }

  /** A used idempotency key gives the task that has it. */
  async #create(path, body, signal) {
    try {
      return await this.#request(path, { body, signal })
    } catch (error) {
      if (error.cause?.code !== 'ALREADY_EXISTS') throw error
      return this.get(error.cause.metadata.task_id, 0, signal)
    }
  }

  async #token() {
    const token = (this.tokenFile ? await readFile(this.tokenFile, 'utf8') : process.env.TASKYARD_TOKEN)?.trim()
    if (/^[!-~]+$/.test(token ?? '')) return token
    throw new Error('There is no Taskyard token: set TASKYARD_TOKEN, or tokenFile in the plugin\'s config')
  }

  async #request(path, { body, query, wait = 0, signal }) {
    const parameters = Object.entries({ ...query, project: this.project, timeout: wait && `${wait}s` })
    const url = `${this.url}${path}?${new URLSearchParams(parameters.filter(([, value]) => value))}`
    const headers = { authorization: `Bearer ${await this.#token()}`, 'content-type': 'application/json' }
    const patience = AbortSignal.timeout((wait + ANSWER_SECONDS) * 1000)
    let response, answer
    try {
      response = await fetch(url, {
        method: body ? 'POST' : 'GET',
        headers,
        body: body && JSON.stringify(body),
        redirect: 'error',
        signal: signal ? AbortSignal.any([signal, patience]) : patience,
      })
      answer = await response.json()
    } catch (error) {
      signal?.throwIfAborted()
      const cause = error.cause?.code ?? error.name
      throw new Error(`No answer from Taskyard at ${this.url} (${cause}): run \`taskyard up\`, or check the url`)
    }
    if (response.ok) return answer
    throw new Error(answer.error?.message ?? `Taskyard answered ${response.status}`, { cause: answer.error })
  }
}
