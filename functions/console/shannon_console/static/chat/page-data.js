// Data that the server embeds in the playground page, and number formatting.

import { getById } from "../page.js";

export const { databaseName, models, usdPerMillion, maxBodyBytes } = JSON.parse(getById("page-data").textContent);

const usdFormat = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumFractionDigits: 12 });

export const formatCount = (number) => number.toLocaleString("en");
export const formatUsd = (amount) => usdFormat.format(amount);
export const generateId = () => crypto.randomUUID().replaceAll("-", "");
