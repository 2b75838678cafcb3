// The text that gives an agent away. In each table the first match wins, because agents name those that
// they imitate: Edge claims to be Chrome, which claims to be Safari.

/** A name, and the markers of which any shows it. A version follows its marker. */
export type Rules<Name = string> = readonly (readonly [name: Name, ...markers: string[]])[];

/** Programs that do not call themselves a bot, a spider or a crawler. */
export const BOTS: Rules = [
  ["Headless Chrome", "HeadlessChrome/"],
  ["Lighthouse", "Chrome-Lighthouse"],
  ["PhantomJS", "PhantomJS/"],
  ["Facebook", "facebookexternalhit/", "meta-externalagent/"],
  ["Google", "Mediapartners-Google", "Google-InspectionTool/", "GoogleOther"],
  ["Yahoo Slurp", "Yahoo! Slurp"],
  ["ChatGPT", "ChatGPT-User/"],
  ["curl", "curl/"],
  ["Wget", "Wget/"],
  ["Python", "python-requests/", "python-httpx/", "Python-urllib/", "aiohttp/"],
  ["Scrapy", "Scrapy/"],
  ["Go", "Go-http-client/"],
  ["Java", "Apache-HttpClient/", "Java-http-client/"],
  ["Node.js", "node-fetch/", "axios/"],
  ["Postman", "PostmanRuntime/"],
  ["Health check", "kube-probe/", "ELB-HealthChecker/", "GoogleHC/"],
];

export const BROWSERS: Rules = [
  ["Instagram", "Instagram "],
  ["Facebook", "FBAV/"],
  ["Google App", "GSA/"],
  ["Edge", "Edg/", "Edge/", "EdgA/", "EdgiOS/"],
  ["Opera Mini", "Opera Mini/"],
  ["Opera", "OPR/", "OPiOS/", "OPT/"],
  ["Samsung Internet", "SamsungBrowser/"],
  ["Yandex", "YaBrowser/"],
  ["Vivaldi", "Vivaldi/"],
  ["UC Browser", "UCBrowser/"],
  ["DuckDuckGo", "DuckDuckGo/", "Ddg/"],
  ["Silk", "Silk/"],
  ["Electron", "Electron/"],
  ["Firefox", "Firefox/", "FxiOS/"],
  ["Chrome", "Chrome/", "CriOS/"],
  ["Internet Explorer", "IEMobile/", "MSIE "],
];

export const SYSTEMS: Rules = [
  ["Windows Phone", "Windows Phone"],
  ["Xbox", "Xbox"],
  ["PlayStation", "PlayStation", "PLAYSTATION"],
  ["Windows", "Windows"],
  ["tvOS", "AppleTV", "tvOS"],
  ["iOS", "iPhone", "iPad", "iPod"],
  ["Android", "Android"],
  ["ChromeOS", "CrOS"],
  ["macOS", "Macintosh"],
  ["Tizen", "Tizen"],
  ["webOS", "Web0S", "webOS"],
  ["Linux", "Linux"],
];

export type Device = "desktop" | "phone" | "tablet" | "tv" | "console" | "bot" | "other";

export const DEVICES: Rules<Device> = [
  ["console", "Xbox", "PlayStation", "PLAYSTATION", "Nintendo"],
  ["tv", "SMART-TV", "SmartTV", "Android TV", "AppleTV", "BRAVIA", "CrKey", "HbbTV", "Roku", "; AFT"],
  ["tablet", "iPad", "; Tablet;"],
  ["phone", "iPhone", "iPod", "Mobi", "Opera Mini"],
  // An Android app's own requests are the same on a phone and a tablet.
  ["other", "Dalvik/"],
  ["tablet", "Android"],
  ["desktop", "Windows", "Macintosh", "CrOS", "X11"],
];
