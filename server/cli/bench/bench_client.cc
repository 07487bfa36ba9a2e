#include "server/cli/bench/bench_client.h"

#include <curl/curl.h>

#include <deque>
#include <utility>

#include "server/cli/bench/completion_stream.h"
#include "server/cli/curl_remedy.h"

namespace spillway {
namespace {

// Requests to one URL that are under way together.
class Volley {
 public:
  Volley(std::string url, const std::string& api_key, std::string authority_file,
         const BenchClient::Receiver& receive)
      : url_(std::move(url)), authority_file_(std::move(authority_file)), receive_(receive) {
    headers_ = curl_slist_append(headers_, "Content-Type: application/json");
    headers_ = curl_slist_append(headers_, "Expect:");  // saves a round trip before a large body
    if (!api_key.empty()) {
      headers_ = curl_slist_append(headers_, ("Authorization: Bearer " + api_key).c_str());
    }
  }
  Volley(const Volley&) = delete;
  Volley& operator=(const Volley&) = delete;

  ~Volley() {
    for (const Call& call : calls_) {
      curl_multi_remove_handle(multi_, call.handle);
      curl_easy_cleanup(call.handle);
    }
    curl_multi_cleanup(multi_);
    curl_slist_free_all(headers_);
  }

  // A GET if `body` is null. The body must outlive the volley.
  void Add(const char* body) {
    CURL* handle = curl_easy_init();
    SPILLWAY_CHECK(handle != nullptr);
    Call* call = &calls_.emplace_back(Call{this, handle, static_cast<int>(calls_.size())});
    curl_easy_setopt(handle, CURLOPT_URL, url_.c_str());
    curl_easy_setopt(handle, CURLOPT_PROXY, "");
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, 10L);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers_);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, &Volley::OnBytes);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, call);
    curl_easy_setopt(handle, CURLOPT_PRIVATE, call);
    if (!authority_file_.empty()) curl_easy_setopt(handle, CURLOPT_CAINFO, authority_file_.c_str());
    if (body != nullptr) curl_easy_setopt(handle, CURLOPT_POSTFIELDS, body);
    curl_multi_add_handle(multi_, handle);
  }

  absl::Status Run(const BenchClient::Latecomer* late = nullptr) {
    while (true) {
      int running = 0;
      const CURLMcode code = curl_multi_perform(multi_, &running);
      if (code != CURLM_OK) return absl::InternalError(curl_multi_strerror(code));
      if (dropped_) return absl::OkStatus();
      int queued = 0;
      while (const CURLMsg* ended = curl_multi_info_read(multi_, &queued)) {
        SPILLWAY_RETURN_IF_ERROR(CheckEnded(*ended));
      }
      if (running == 0) return absl::OkStatus();
      if (late != nullptr && late->is_due()) {
        Add(std::exchange(late, nullptr)->body.c_str());
        continue;
      }
      curl_multi_poll(multi_, nullptr, 0, 1000, nullptr);
    }
  }

 private:
  struct Call {
    Volley* volley;
    CURL* handle;
    int index;
    std::string refusal;  // the body of a reply other than 200
  };

  static long HttpStatusOf(CURL* handle) {
    long status = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  static size_t OnBytes(char* data, size_t /*one*/, size_t size, void* context) {
    Call& call = *static_cast<Call*>(context);
    Volley& volley = *call.volley;
    if (HttpStatusOf(call.handle) != 200) {
      call.refusal.append(data, size);
    } else if (!volley.dropped_) {
      volley.dropped_ = !volley.receive_(call.index, {data, size});
    }
    return size;
  }

  [[nodiscard]] absl::Status CheckEnded(const CURLMsg& ended) const {
    if (ended.data.result != CURLE_OK) {
      return absl::UnavailableError(
          fmt::format("no answer from {} ({}); {}", url_, curl_easy_strerror(ended.data.result),
                      RemedyFor(ended.data.result, "start `spillway serve`, or correct --url")));
    }
    const long status = HttpStatusOf(ended.easy_handle);
    if (status == 200) return absl::OkStatus();
    Call* call = nullptr;
    curl_easy_getinfo(ended.easy_handle, CURLINFO_PRIVATE, &call);
    return absl::UnavailableError(
        fmt::format("{} answered {}: {}", url_, status, ServerMessage(call->refusal)));
  }

  std::string url_;
  std::string authority_file_;
  const BenchClient::Receiver& receive_;
  CURLM* multi_ = curl_multi_init();
  curl_slist* headers_ = nullptr;
  std::deque<Call> calls_;  // libcurl holds their addresses
  bool dropped_ = false;
};

}  // namespace

BenchClient::BenchClient(std::string url, std::string api_key, std::string authority_file)
    : url_(std::move(url)),
      api_key_(std::move(api_key)),
      authority_file_(std::move(authority_file)) {
  curl_global_init(CURL_GLOBAL_DEFAULT);
  while (url_.ends_with('/')) url_.pop_back();
  // OpenAI's clients take the base URL with this suffix, so people paste it.
  constexpr std::string_view kVersion = "/v1";
  if (url_.ends_with(kVersion)) url_.resize(url_.size() - kVersion.size());
}

absl::StatusOr<std::string> BenchClient::Get(const std::string& path) const {
  std::string body;
  const Receiver append = [&](int /*request*/, std::string_view bytes) {
    body += bytes;
    return true;
  };
  Volley volley(url_ + path, api_key_, authority_file_, append);
  volley.Add(nullptr);
  SPILLWAY_RETURN_IF_ERROR(volley.Run());
  return body;
}

absl::Status BenchClient::PostAll(const std::string& path, const std::vector<std::string>& bodies,
                                  const Receiver& receive, const Latecomer* late) const {
  Volley volley(url_ + path, api_key_, authority_file_, receive);
  for (const std::string& body : bodies) volley.Add(body.c_str());
  return volley.Run(late);
}

}  // namespace spillway
