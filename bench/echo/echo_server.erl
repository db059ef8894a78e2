%% An echo server on gen_tcp, with a process for each connection. Prints its port.
%% Its sockets are active, which is gen_tcp's fastest mode and has no flow control.
-module(echo_server).
-export([main/0]).

main() ->
    Options = [binary, {ip, loopback}, {active, true}, {nodelay, true}, {backlog, 16384}],
    {ok, Listener} = gen_tcp:listen(0, Options),
    {ok, Port} = inet:port(Listener),
    io:format("~b~n", [Port]),
    spawn(fun() -> accept(Listener) end),
    receive after infinity -> ok end.

accept(Listener) ->
    {ok, Socket} = gen_tcp:accept(Listener),
    spawn(fun() -> accept(Listener) end),
    echo(Socket).

echo(Socket) ->
    receive
        {tcp, Socket, Data} -> gen_tcp:send(Socket, Data), echo(Socket);
        _ClosedOrFailed -> ok
    end.
