// by-address ADDRESS: rank 0 listens with UCX on that IPv4 address, as Dask and NIXL do, and rank 1 connects to it and
// sends a word, which rank 0 prints. The launcher only starts them; there is no MPI.
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

static ucp_worker_h worker;

static void check(ucs_status_t status, const char *doing)
{
    if (status == UCS_OK) return;
    fprintf(stderr, "%s: %s\n", doing, ucs_status_string(status));
    exit(1);
}

static void progress(void)
{
    if (!ucp_worker_progress(worker)) usleep(2000);
}

static ucs_status_t await(ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request)) return UCS_PTR_STATUS(request);
    while (ucp_request_check_status(request) == UCS_INPROGRESS) progress();
    return ucp_request_check_status(request);
}

static void on_request(ucp_conn_request_h request, void *slot) { *(ucp_conn_request_h *) slot = request; }

// The failure also ends the request that is waited for.
static void on_error(void *unused, ucp_ep_h endpoint, ucs_status_t status)
{
    (void) unused, (void) endpoint, (void) status;
}

static ucp_ep_h open_endpoint(ucp_ep_params_t params)
{
    ucp_ep_h endpoint;
    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.cb = on_error;
    check(ucp_ep_create(worker, &params, &endpoint), "making an endpoint");
    return endpoint;
}

static const ucp_request_param_t plain;
static const char listening[] = "/shared/listening";

static void serve(ucs_sock_addr_t address)
{
    ucp_listener_h listener;
    ucp_conn_request_h request = NULL;
    ucp_listener_params_t params = {.field_mask =
                                        UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                    .sockaddr = address,
                                    .conn_handler = {on_request, &request}};
    check(ucp_listener_create(worker, &params, &listener), "listening");
    fclose(fopen(listening, "w"));
    while (!request) progress();
    open_endpoint((ucp_ep_params_t) {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request});
    char word[8] = "";
    check(await(ucp_tag_recv_nbx(worker, word, sizeof word, 0, 0, &plain)), "receiving");
    puts(word);
    unlink(listening);
}

static void call(ucs_sock_addr_t address)
{
    while (access(listening, F_OK)) usleep(50000);
    ucp_ep_h endpoint =
        open_endpoint((ucp_ep_params_t) {.field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
                                         .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                                         .sockaddr = address});
    check(await(ucp_tag_send_nbx(endpoint, "hello", sizeof "hello", 0, &plain)), "sending");
    while (!access(listening, F_OK)) progress();
}

int main(int argc, char **argv)
{
    struct sockaddr_in ip = {.sin_family = AF_INET, .sin_port = htons(13337)};
    if (argc != 2 || inet_pton(AF_INET, argv[1], &ip.sin_addr) != 1 || !getenv("PMIX_RANK")) return 2;
    ucp_context_h context;
    check(
        ucp_init(&(ucp_params_t) {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG}, NULL, &context),
        "starting UCX");
    check(ucp_worker_create(context, &(ucp_worker_params_t) {0}, &worker), "making a worker");
    (atoi(getenv("PMIX_RANK")) == 0 ? serve : call)((ucs_sock_addr_t) {(struct sockaddr *) &ip, sizeof ip});
    return 0;
}
