// The API's requests and answers, with its names in camel case and its times as dates.
export {};
