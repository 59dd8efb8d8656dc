// Runs one action through an SDK's helpers, and prints the result or error as JSON.
//   node sdk.mjs URL KEY chat|responses|messages ACTION [streamed]
import Anthropic from "@anthropic-ai/sdk";
import { betaZodTool } from "@anthropic-ai/sdk/helpers/beta/zod";
import { zodOutputFormat } from "@anthropic-ai/sdk/helpers/zod";
import OpenAI from "openai";
import { zodFunction, zodResponseFormat, zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const [url, apiKey, dialect, action, streamed] = process.argv.slice(2);
const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey, maxRetries: 0 });
const anthropic = new Anthropic({ baseURL: url, apiKey, maxRetries: 0 });

const model = "Qwen3.5-4B";
const messages = [{ role: "user", content: "How is the weather?" }];
const Forecast = z.object({ city: z.string(), degrees: z.number() });
const weather = { name: "weather", description: "The weather in a city." };
const Location = z.object({ city: z.string() });
const getForecast = ({ city }) => `Sunny in ${city}`;
const deltas = [];

const chat = {
  client: openai,
  sendRequest(fields) {
    const body = { model, messages, ...fields };
    if (!streamed) return openai.chat.completions.parse(body);
    return openai.chat.completions.stream(body).on("content", (text) => deltas.push(text)).finalChatCompletion();
  },
  async getAnswer() {
    const { choices, usage } = await this.sendRequest();
    return { text: choices[0].message.content, tokens: [usage.prompt_tokens, usage.completion_tokens] };
  },
  async getStructuredOutput() {
    const response = await this.sendRequest({ response_format: zodResponseFormat(Forecast, "forecast") });
    return response.choices[0].message.parsed;
  },
  runToolLoop() {
    const tools = [zodFunction({ ...weather, parameters: Location, function: getForecast })];
    return openai.chat.completions.runTools({ model, messages, tools, stream: !!streamed }).finalContent();
  },
};

const responses = {
  client: openai,
  sendRequest(fields) {
    const body = { model, input: messages, ...fields };
    if (!streamed) return openai.responses.parse(body);
    return openai.responses.stream(body).on("response.output_text.delta", (e) => deltas.push(e.delta)).finalResponse();
  },
  async getAnswer() {
    const { output_text, usage } = await this.sendRequest();
    return { text: output_text, tokens: [usage.input_tokens, usage.output_tokens] };
  },
  async getStructuredOutput() {
    return (await this.sendRequest({ text: { format: zodTextFormat(Forecast, "forecast") } })).output_parsed;
  },
  async runToolLoop(input = messages) {
    const response = await this.sendRequest({ input, tools: [zodResponsesFunction({ ...weather, parameters: Location })] });
    const results = response.output
      .filter((item) => item.type === "function_call")
      .map((call) => ({ type: "function_call_output", call_id: call.call_id, output: getForecast(call.parsed_arguments) }));
    return results.length ? this.runToolLoop([...input, ...response.output, ...results]) : response.output_text;
  },
};

const anthropicMessages = {
  client: anthropic,
  sendRequest(fields) {
    const body = { model, messages, max_tokens: 1024, ...fields };
    if (!streamed) return anthropic.messages.parse(body);
    return anthropic.messages.stream(body).on("text", (text) => deltas.push(text)).finalMessage();
  },
  async getAnswer() {
    const { content, usage } = await this.sendRequest();
    return { text: content.at(-1).text, tokens: [usage.input_tokens, usage.output_tokens] };
  },
  async getStructuredOutput() {
    return (await this.sendRequest({ output_config: { format: zodOutputFormat(Forecast) } })).parsed_output;
  },
  async runToolLoop() {
    const tools = [betaZodTool({ ...weather, inputSchema: Location, run: getForecast })];
    const body = { model, messages, max_tokens: 1024, tools, stream: !!streamed };
    return (await anthropic.beta.messages.toolRunner(body).runUntilDone()).content.at(-1).text;
  },
};

const anyDialect = {
  async listModels() {
    const ids = [];
    for await (const entry of this.client.models.list()) ids.push(entry.id);
    return { ids, one: (await this.client.models.retrieve(model)).id };
  },
};

const api = { ...anyDialect, ...{ chat, responses, messages: anthropicMessages }[dialect] };
try {
  console.log(JSON.stringify({ result: await api[action](), deltas }));
} catch (error) {
  const { status, message, requestID } = error;
  console.log(JSON.stringify({ error: error.constructor.name, status, message, requestID, deltas }));
}
